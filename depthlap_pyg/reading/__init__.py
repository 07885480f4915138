"""The one way in: from a table and a graph in any form to an `EmbeddedGraph`, and the way back."""
