"""The routes. They only translate HTTP."""
