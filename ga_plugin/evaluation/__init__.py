"""AP, proposal recall and error analysis."""
