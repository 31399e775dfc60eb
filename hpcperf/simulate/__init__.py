"""A seeded machine that writes its data in the formats of real tools."""
