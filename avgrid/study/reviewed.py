"""The columns in which a table of clips or samples says what listeners made of its references.

They are no attributes: nothing is compared by them, and they enter no key.
"""

STATUS = "avgrid_review"  # one of STATUSES, or blank if no one has listened
ROUNDS = "avgrid_review_rounds"  # how many rounds of review have dealt with the row
ORIGINAL = "avgrid_original_text"  # the reference before any correction, if it has changed
VOTES = "avgrid_review_votes"  # what each listener heard in the last round, as JSON
COLUMNS = (STATUS, ROUNDS, ORIGINAL, VOTES)

CHECKED, CORRECTED, DISPUTED, UNCLEAR = STATUSES = ("checked", "corrected", "disputed", "unclear")
