"""The group of workers, and the entity table that is sharded among them."""
