"""How each harness spells its tool calls and their results, so that one fault serves them all."""
