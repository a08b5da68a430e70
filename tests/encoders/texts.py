"""What the trained encoders read."""

TEXTS = [
    "The lighthouse keeper wrote in her log every evening.",
    "Crème brûlée, naïve façades and the ÅNGSTRÖM: ¿qué pasó en Straße 12?",
    "Смотритель маяка каждый вечер писал в журнал.",
    "Ο φύλακας του φάρου έγραφε κάθε βράδυ στο ημερολόγιό του.",
    "灯塔看守人每天晚上都写日志。",
    "灯台守は毎晩、航海日誌をつけていた。ｶﾀｶﾅ と ＡＢＣ１２３",
    "등대지기는 매일 저녁 일지를 썼다.",
    "كان حارس المنارة يكتب في سجله كل مساء.",
    "प्रकाशस्तंभ का रखवाला हर शाम अपनी डायरी लिखता था।",
    "ผู้ดูแลประภาคารเขียนบันทึกทุกเย็น",
    "  def f(x):\r\n\treturn x**2  # ﬁne 🙂🚀 \u00a0zero\u200bwidth  ",
    "a",
    " ".join(f"On day {day} the wind turned, and the boat stayed in." for day in range(7)),
]
QUERY = "Why does rice take longer to cook on a mountain?"
DOCUMENTS = [
    "Lisbon is the capital of Portugal.",
    "At high altitude the air is thinner, so water boils at a lower temperature and rice cooks more slowly.",
    "Rinse the rice twice, then simmer it under a lid for twelve minutes.",
    "Mountains form where the plates of the Earth's crust collide.",
    "Cooking takes longer in the mountains, because water boils below 100 degrees there.",
    "山上的气压低，水的沸点也低。",
    "Brown rice takes longer to cook than white rice, since it still has its bran.",
]
EMBEDDERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
