"""Delta allocation, queries and the file. `schema` holds the stored records and no arithmetic."""
