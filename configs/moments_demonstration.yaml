# What the retrieval jobs add to their small configs when they are given no data.
epochs: 15
