"""What the pager reads."""


def send(database, job_id):
    database.execute("INSERT INTO alerts (job_id) VALUES (?)", [job_id])


def lines(database):
    return [f"job {alert['job_id']} failed" for alert in database.execute("SELECT * FROM alerts ORDER BY id")]
