"""Foreign currency. A quote is the home currency's price for one foreign unit."""
