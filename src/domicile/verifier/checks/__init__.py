"""One check function for each family of instructions. Importing a module registers its checks."""
