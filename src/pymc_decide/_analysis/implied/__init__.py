"""The true ROC curve and risk of a rule, under each draw of the parameters."""
