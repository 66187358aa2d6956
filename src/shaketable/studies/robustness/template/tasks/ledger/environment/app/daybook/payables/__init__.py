"""Purchase orders, suppliers' bills, expense claims, and paying them."""
