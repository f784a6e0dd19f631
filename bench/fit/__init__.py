"""Collects timings of many plans on a card, and fits the cost model to them."""
