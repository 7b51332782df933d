"""Sends events and asks questions over Kafka. It imports no model library."""

from memrouter_consumer.client.asynchronous import AsyncClient
from memrouter_consumer.client.blocking import Client
from memrouter_consumer.client.connection import NoReceipt

__all__ = ["AsyncClient", "Client", "NoReceipt"]
