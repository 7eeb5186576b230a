"""The IL verifier: ECMA-335's validity and verifiability rules, built on the IL walker that the compiler uses."""
