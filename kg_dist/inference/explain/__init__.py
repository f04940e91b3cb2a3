"""Why a model gives an answer: reasons, and the contributions to a score."""
