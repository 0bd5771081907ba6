"""The beat, trigger sources and admission policy."""
