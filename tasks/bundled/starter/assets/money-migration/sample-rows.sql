-- One example of each form that invoices.total takes in production.
INSERT INTO invoices VALUES
  (1, 'Orrin Bakery', '19.99'),
  (2, 'Pell and Daughters', '1,204.50'),
  (3, 'Orrin Bakery', '7'),
  (4, 'Quill Studio', '-4.35'),
  (5, 'Quill Studio', ' 12.5 '),
  (6, 'Rook Cycles', ''),
  (7, 'Rook Cycles', '  '),
  (8, 'Rook Cycles', NULL);
