"""Nodes to steps: layouts, kernel and tile choice, weight packing, fusion, tasks and memory."""
