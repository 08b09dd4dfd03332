"""Saliency maps and maps of embeddings."""
