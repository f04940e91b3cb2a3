"""Names, descriptions and numbers, in the forms that retrievers and feature groups take."""
