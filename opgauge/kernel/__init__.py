"""Manifests, their expressions, and the plans that follow from them."""
