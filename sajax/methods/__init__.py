"""The named algorithms, each a short composition of parts."""
