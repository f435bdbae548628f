"""Will these files run there? `elf` and `fatbin` read facts, and the rules judge them."""
