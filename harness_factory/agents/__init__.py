"""Where agents come from: a trainer, a fixed rule, a user's object, a saved file or a language model."""
