"""Recipes that rebuild nmfkit/data."""
