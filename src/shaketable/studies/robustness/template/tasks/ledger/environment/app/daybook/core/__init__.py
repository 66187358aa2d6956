"""What every package shares: money, dates, documents, parties and rate tables."""
