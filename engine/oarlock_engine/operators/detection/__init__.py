"""Boxes, anchors and regions of interest."""
