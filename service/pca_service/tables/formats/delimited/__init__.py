"""CSV and TSV."""

from pca_service.tables.formats.delimited.reader import read
from pca_service.tables.formats.delimited.writer import write

__all__ = ["read", "write"]
