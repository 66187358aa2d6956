"""VAT, tax withheld from suppliers, and tax on the company's profit."""
