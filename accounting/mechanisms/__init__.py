"""The code that samples, clips and adds noise, and the tapes that record it."""
