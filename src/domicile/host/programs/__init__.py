"""Launch of a program that owns the whole process, as in `domicile run`."""
