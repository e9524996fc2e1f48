"""SFABD (Huang and others, WACV 2024): a 2D map of proposals, trained to find several targets for a query."""
