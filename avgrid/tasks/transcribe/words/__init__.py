"""The normaliser `words`, which scores words and not how they are written.

Each text is split on its own (`written`), so a reference has the same words whatever the answer. Where an
answer writes those words in another way, it is then respelled as the reference has them (`matching`).
"""
