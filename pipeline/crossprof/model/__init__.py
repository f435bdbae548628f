"""These frozen records pass between the stages. They import nothing of the rest."""
