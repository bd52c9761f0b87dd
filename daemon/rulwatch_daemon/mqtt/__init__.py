"""The broker: the connection, the topics, and recognising a redelivery."""
