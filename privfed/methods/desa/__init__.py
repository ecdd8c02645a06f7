"""DeSA (Huang et al., 2024). Both sound forms are ours."""
