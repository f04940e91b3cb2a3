"""The commands. They import nothing slow before their arguments are checked."""
