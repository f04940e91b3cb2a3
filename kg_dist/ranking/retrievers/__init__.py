"""The first stage, which proposes candidates."""
