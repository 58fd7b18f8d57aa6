"""Drafts a manifest from a kernel's signature."""
