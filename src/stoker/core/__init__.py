"""The state of one application that its client, its operators and its workers share."""
