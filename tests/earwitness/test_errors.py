from earwitness.errors import UserError


def test_a_message_loses_both_the_password_and_the_token_of_a_uri():
    assert str(UserError("At https://me:pw@host/x?token=t now")) == "At https://***@host/x?*** now"
