"""Alerts: rules, the evidence that they weigh, and the incidents that follow."""
