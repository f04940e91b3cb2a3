from kg_dist.cli import main

main()
