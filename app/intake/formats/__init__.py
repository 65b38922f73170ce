"""Reading file formats as tables of text cells."""
