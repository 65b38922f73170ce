"""The shipped wording of notices. A policy version stores its own copy, so editing this changes no past notice."""

PLAIN_LETTER = """\
Your application for credit
Reference: $application_id
Date: $date

Thank you for your application. We are sorry that we cannot offer you this credit.

The main reasons, most important first:

$reasons

$offer

We assessed your application with a credit scoring system. If any of the information you gave \
us was wrong or has changed, or you would like a person to look at this decision again, \
please contact us and quote the reference above.
"""

# The last paragraph follows the model text in 12 CFR 1002.9(b)(1).
US_LETTER = """\
$lender

Notice of action taken
Reference: $application_id
Date: $date

Thank you for your application. We are unable to offer you the credit that you requested.

The principal reasons, most important first:

$reasons

$offer

Our decision was based in whole or in part on information in a report from this consumer reporting agency:

$bureau

The agency did not make this decision and is unable to give you the specific reasons for it. \
Under the Fair Credit Reporting Act, you have the right to a free copy of your report from the agency \
if you request it within 60 days after you receive this notice. You also have the right to dispute \
with the agency the accuracy or completeness of any information in the report.

$bureau_score

The Federal Equal Credit Opportunity Act prohibits creditors from discriminating against credit applicants \
on the basis of race, color, religion, national origin, sex, marital status, age (provided the applicant has \
the capacity to enter into a binding contract); because all or part of the applicant's income derives from any \
public assistance program; or because the applicant has in good faith exercised any right under the Consumer \
Credit Protection Act. The Federal agency that administers compliance with this law concerning this creditor is:

$regulator
"""

EU_LETTER = """\
$lender

Your application for credit
Reference: $application_id
Date: $date

Thank you for your application. We are sorry that we cannot offer you this credit.

The main reasons, most important first:

$reasons

$offer

We assessed your creditworthiness using automated processing of your personal data. You have the right to:

- have a person review the assessment and our decision;
- receive a clear explanation of the assessment, including its logic, its significance and its effect on the decision;
- give us your point of view, and contest the decision.

To use any of these rights, or to correct information about you, \
contact us at the address above and quote the reference.
"""

EU_BUREAU_PARAGRAPH = """
We consulted this credit database, from which you can request the data that it holds about you:

$bureau
"""

OFFER_PARAGRAPH = """\
We can offer you credit with these changes to your application. Contact us if you would like to accept.

$details"""

BUREAU_SCORE_PARAGRAPH = """\
We also used your credit score from this agency. It reflects the information in your report, \
and can change when that information does.

Your credit score: $score
Date of the score: $date
Scores range from $lowest to $highest.
Key factors that adversely affected your score:

$factors"""

LETTERS = {"plain": PLAIN_LETTER, "us": US_LETTER, "eu": EU_LETTER}
