"""The models behind fitted features, and their fitting on earlier data."""
