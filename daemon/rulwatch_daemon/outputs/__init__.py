"""A sender for each destination. Each reads its own outbox, at its own pace."""
