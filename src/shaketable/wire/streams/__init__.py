"""Each API's stream of events, put back together as the body that an unstreamed call gives."""
