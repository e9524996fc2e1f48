"""Audio-language models behind one interface: a `Family` writes prompts, its `Network` computes."""
