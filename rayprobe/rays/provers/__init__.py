"""Proofs of where the class changes. One march drives every prover."""
