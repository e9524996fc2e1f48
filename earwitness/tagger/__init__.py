"""The acoustic tagger: a router picks an analyzer for a question, and its findings go into the prompt."""
