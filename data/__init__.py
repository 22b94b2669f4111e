"""The bundled data sets, installed as ``panne.data``."""
