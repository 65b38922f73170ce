"""HTTP code shared by the API and the console: route guards, body limits, error responses and query models."""
